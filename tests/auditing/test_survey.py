from cardie_jax import audit, read_image
from cardie_jax.auditing.survey import survey


def test_a_survey_agrees_with_the_audit_in_the_order_of_its_names(lit_set):
    expected = audit(lit_set / "inputs").images[::-1].reset_index(drop=True)
    names = expected["image"].tolist()

    def read(name):
        return read_image(lit_set / "inputs" / name)

    found = survey(names, read).images
    assert found["cluster"].tolist() == expected["cluster"].tolist()
    assert found["minority"].tolist() == (expected["repeats"] > 1).tolist()
    assert found["scene"].tolist() == expected["scene"].tolist()
