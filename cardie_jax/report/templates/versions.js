addEventListener("input", ({ target }) => {
  target.closest(".slider")?.style.setProperty("--border", `${target.value}%`);
});
