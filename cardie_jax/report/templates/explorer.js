// Pages through an audit's images. A row is an index into every column of `data`.
(() => {
  const $ = (id) => document.getElementById(id);
  const data = JSON.parse($("explorer-data").textContent);
  const { text, numbers } = data;
  const sides = text.target ? [text.image, text.target] : [text.image];
  const PAGE = text.target ? 24 : 36, PREVIEW = 64, SHOWABLE = /\.(jpe?g|png|webp|gif|bmp|avif)$/i;
  const everything = text.image.map((_, row) => row), selected = new Set();
  let listed = everything, current = 0, inView = false;

  function make(tag, properties = {}, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  // Choosing and sorting rows.

  const tests = [];
  function offer(label, test, evenEmpty = false) {
    const count = everything.filter(test).length;
    if (!count && !evenEmpty) return;
    tests.push(test);
    $("show").append(new Option(evenEmpty ? label : `${label} (${count.toLocaleString("en")})`));
  }

  function offerGroups() {
    const sizes = [];
    for (const scene of numbers.scene) sizes[scene] = (sizes[scene] ?? 0) + 1;
    offer("all images", () => true);
    for (const name of data.clusters) offer(`cluster ${name}`, (row) => text.cluster[row] === name);
    offer("any problem", (row) => text.problem[row]);
    for (const column of ["problem", "split"])
      for (const value of new Set(text[column]))
        if (value) offer(`${column}: ${value}`, (row) => text[column][row] === value);
    offer("scenes of several images", (row) => sizes[numbers.scene[row]] > 1);
    offer("exact duplicates", (row) => text.duplicate_of[row]);
    offer("in the compared folder too", (row) => text.shared_with?.[row]);
    offer("selected images", (row) => selected.has(row), true);
  }

  function list() {
    const test = tests[$("show").selectedIndex], words = $("named").value.toLowerCase();
    const values = numbers[$("sort").value], sign = $("falling").checked ? -1 : 1;
    listed = everything.filter((row) => test(row) && text.image[row].toLowerCase().includes(words));
    const key = (row) => (values ? values[row] : row);
    listed.sort((a, b) => (key(a) === null) - (key(b) === null) || sign * (key(a) - key(b)));
    current = 0;
    drawPage();
  }

  // Pictures: a preview at once, then the file itself if a browser can show it.

  function preview(row, side, outline) {
    const size = outline ? 3 * PREVIEW : PREVIEW, canvas = make("canvas", { width: size, height: size });
    const sheet = make("img", { src: data.sheets[data.sheet[row]] }), pen = canvas.getContext("2d");
    sheet.onload = () => {
      pen.drawImage(sheet, side * PREVIEW, data.slot[row] * PREVIEW, PREVIEW, PREVIEW, 0, 0, size, size);
      for (const [y, x] of outline ?? []) pen.lineTo((x + 0.5) * size, (y + 0.5) * size);
      pen.closePath();
      Object.assign(pen, { strokeStyle: "#e69f00", lineWidth: 4 }).stroke();
    };
    const frame = make("div", { className: side ? "frame" : "frame dim" }, canvas);
    frame.style.setProperty("--shape", data.shape[row]);
    frame.style.setProperty("--gain", Math.max(1, 0.4 / (numbers.mean_luminance[row] + 0.01)));
    return frame;
  }

  function picture(row, side, missing = () => {}) {
    const frame = preview(row, side), name = sides[side][row];
    if (!data.folders.length || !SHOWABLE.test(name)) missing();
    else if (inView) {
      const src = `${data.folders[side]}/${name.split("/").map(encodeURIComponent).join("/")}`;
      const file = make("img", { src, alt: name, decoding: "async", onerror: missing });
      file.onload = () => {
        file.style.setProperty("--pixels", `${file.naturalWidth / devicePixelRatio}px`);
        frame.append(file);
      };
    }
    return frame;
  }

  // The page of cards.

  function card(row, index) {
    const sorted = $("sort").value, value = numbers[sorted] && `${sorted} ${numbers[sorted][row] ?? "–"}`;
    const box = make("input", { type: "checkbox", tabIndex: -1, checked: selected.has(row) });
    box.onchange = () => select([row], box.checked);
    const pictures = make("div", { onclick: () => open(index) }, ...sides.map((_, side) => picture(row, side)));
    const facts = [text.cluster[row], text.problem[row], value].filter(Boolean).join(" · ");
    const element = make("div", { className: "card", tabIndex: index === current ? 0 : -1, title: text.image[row] },
      pictures, make("label", {}, box, text.image[row]), make("small", {}, facts));
    element.addEventListener("focusin", () => (current = index));
    return element;
  }

  const pageStart = () => current - (current % PAGE);

  function drawPage() {
    const start = pageStart(), rows = listed.slice(start, start + PAGE);
    $("cards").replaceChildren(...rows.map((row, offset) => card(row, start + offset)));
    $("position").value = rows.length ? `${start + 1}–${start + rows.length} of ${listed.length}` : "No images";
    $("previous").disabled = !start;
    $("next").disabled = start + PAGE >= listed.length;
  }

  function moveTo(index, focus = true) {
    const before = pageStart();
    current = Math.max(0, Math.min(index, listed.length - 1));
    if (pageStart() !== before) drawPage();
    [...$("cards").children].forEach((element, offset) => {
      element.tabIndex = offset === current % PAGE ? 0 : -1;
      if (focus && !element.tabIndex) element.focus();
    });
  }

  function select(rows, on) {
    for (const row of rows) on ? selected.add(row) : selected.delete(row);
    $("cards").querySelectorAll("input").forEach((box, k) => (box.checked = selected.has(listed[pageStart() + k])));
    $("chosen").checked = selected.has(listed[current]);
    Object.assign($("save"), { textContent: `Save ${selected.size} as CSV`, disabled: !selected.size });
  }

  const toggle = () => select([listed[current]], !selected.has(listed[current]));

  function save() {
    const columns = ["image", "target", "cluster", "problem", "split"].filter((name) => text[name]);
    // As in images.csv, "./" keeps a spreadsheet from taking a name for a formula.
    const cell = (value) => `"${value.replace(/^(?=[=+\-@\s])/, "./").replaceAll('"', '""')}"`;
    const rows = [...selected].sort((a, b) => a - b).map((row) => columns.map((name) => cell(text[name][row])));
    const file = new Blob([columns, ...rows].map((cells) => `${cells.join(",")}\n`), { type: "text/csv" });
    make("a", { href: URL.createObjectURL(file), download: "selection.csv" }).click();
  }

  // The viewer of one image or pair.

  function open(index) {
    moveTo(index, false);
    inView = true;
    const row = listed[current], columns = Object.entries({ ...text, ...numbers }).slice(1);
    const facts = columns.filter(([, values]) => values[row] !== "" && values[row] !== null);
    $("viewer-title").textContent = text.image[row];
    $("facts").textContent = facts.map(([name, values]) => `${name}\u00a0${values[row]}`).join(" · ");
    const missing = () => $("facts").prepend("This is a preview: the browser cannot open the file. ");
    const frames = sides.map((_, side) => picture(row, side, side ? undefined : missing));
    for (const frame of frames)
      frame.onscroll = () => frames.forEach((other) => other.scrollTo(frame.scrollLeft, frame.scrollTop));
    $("sides").replaceChildren(...frames);
    $("match").replaceChildren(...match(row));
    $("chosen").checked = selected.has(row);
    $("viewer").showModal();
  }

  function match(row) {
    const link = data.matches.find(([a, b]) => a === row || b === row);
    if (!link) return [];
    const [a, b, ...w] = link, side = sides.length - 1;
    const corners = [[-0.5, -0.5], [-0.5, 0.5], [0.5, 0.5], [0.5, -0.5]];
    const [yy, yx, dy, xy, xx, dx] = w.map((entry) => entry / 100), area = yy * xx - yx * xy;
    const inB = corners.map(([y, x]) => [yy * y + yx * x + dy, xy * y + xx * x + dx]);
    const inA = corners.map(([y, x]) => [xx * (y - dy) - yx * (x - dx), yy * (x - dx) - xy * (y - dy)].map((v) => v / area));
    const why = `${sides[side][a]} and ${sides[side][b]} share a scene. Each outline is the other's frame.`;
    return [preview(a, side, inA), preview(b, side, inB), why];
  }

  function listScene() {
    const scene = numbers.scene[listed[current]];
    offer(`scene ${scene}`, (row) => numbers.scene[row] === scene);
    $("show").selectedIndex = tests.length - 1;
    $("named").value = "";
    $("viewer").close();
    list();
  }

  // Controls.

  function onKeys(element, actions) {
    element.addEventListener("keydown", (event) => {
      const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    });
  }

  const across = () => getComputedStyle($("cards")).gridTemplateColumns.split(" ").length;
  onKeys($("cards"), {
    ArrowLeft: () => moveTo(current - 1),
    ArrowRight: () => moveTo(current + 1),
    ArrowUp: () => moveTo(current - across()),
    ArrowDown: () => moveTo(current + across()),
    PageUp: () => moveTo(current - PAGE),
    PageDown: () => moveTo(current + PAGE),
    Home: () => moveTo(0),
    End: () => moveTo(Infinity),
    Enter: () => open(current),
    " ": toggle,
  });
  onKeys($("viewer"), {
    PageUp: () => open(current - 1),
    PageDown: () => open(current + 1),
    z: () => $("actual").click(),
    s: toggle,
  });
  for (const id of ["show", "named", "sort", "falling"]) $(id).oninput = list;
  $("previous").onclick = () => moveTo(pageStart() - PAGE, false);
  $("next").onclick = () => moveTo(pageStart() + PAGE, false);
  $("select-all").onclick = () => select(listed, true);
  $("select-none").onclick = () => select([...selected], false);
  $("save").onclick = save;
  $("chosen").onchange = toggle;
  $("whole-scene").onclick = listScene;
  $("close").onclick = () => $("viewer").close();
  $("viewer").onclose = () => moveTo(current);

  const measures = new Set(["name", "rarity", "scene", ...Object.keys(numbers)]);
  $("sort").append(...[...measures].map((name) => new Option(name)));
  $("cards").classList.toggle("pairs", sides.length > 1);
  offerGroups();
  list();
  select([], true);
  // Files are read only once someone looks at the cards.
  new IntersectionObserver(([entry], observer) => {
    if (!entry.isIntersecting) return;
    observer.disconnect();
    const focused = $("cards").contains(document.activeElement);
    inView = true;
    drawPage();
    moveTo(current, focused);
  }).observe($("explorer"));
})();
