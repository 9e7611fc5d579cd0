import pandas as pd
import pytest

from cardie_jax import Search, UserError
from cardie_jax.auditing.groupings import read_descriptors, read_fits, read_groupings
from cardie_jax.files.tables import join_rows, read_table
from cardie_jax.files.writing import write_table

CLEAN = "image,warm,place\na.png,1,in\nb.png,0,out\nc.png,1,out\n"


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv")

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("1,out", "1,ｏｕｔ."),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("image,warm,place", "Image,WARM,Place").replace("1,out", "1,OUT"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        "My photos, 2024\n\n" + CLEAN,
        '"Two\nlines",,\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1", "1.0"),
        CLEAN.replace(",", ";").replace("1", "1,0"),
        CLEAN.replace("1", "TRUE").replace("0", "FALSE"),
        CLEAN.replace("\n", ",,\n"),
        ",image,warm,place\n0,a.png,1,in\n1,b.png,0,out\n2,c.png,1,out\n",
    ],
)
def test_tables_as_people_save_them(table, text):
    read = table(text)
    assert read.names().tolist() == ["a.png", "b.png", "c.png"]
    assert read_descriptors(read).to_dict("list") == {
        "warm": [True, False, True],
        "place=in": [True, False, False],
        "place=out": [False, True, True],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a row of column titles"),
        (CLEAN.partition("\n")[2], "add a row of column titles"),
        (CLEAN.replace("b.png,0", "b.png,"), "line 3: '' under 'warm'"),
        (CLEAN.replace("b.png,0", "b.png,O"), "line 3: 'O' under 'warm'"),
        (CLEAN.replace("b.png,0", "b.png,0.5"), "set columns"),
        (CLEAN + "Total,2,\n", "line 5: 'Total'"),
        (CLEAN.replace("place", "Warm"), "2 columns called 'warm'"),
        (CLEAN.replace("0,out", "0,out,5"), "line 3: column 4 has no title"),
    ],
)
def test_an_unclear_table_names_the_cause(table, text, message):
    with pytest.raises(UserError, match=message):
        read_descriptors(table(text))


def test_another_encoding_says_how_to_save(table):
    with pytest.raises(UserError, match="CSV UTF-8"):
        table(CLEAN, "utf-16")


def test_written_tables_hold_no_formula_and_read_back(tmp_path):
    names = ["=1+1.png", "-a.png", "+b.png", "@c.png", " d.png", 'e,"f".png', "001.png"]
    write_table(tmp_path / "t.csv", pd.DataFrame({"image": names, "=note": "=cmd", "x": -1.5}))
    raw = pd.read_csv(tmp_path / "t.csv")
    assert raw.iloc[0].to_dict() == {"image": "./=1+1.png", "'=note": "'=cmd", "x": -1.5}
    assert not raw["image"].str.match(r"[=+\-@ ]").any()
    assert read_table(tmp_path / "t.csv").names().tolist() == names


def labels(read, names):
    return join_rows(names, read, read.cells[["label"]])["label"].fillna("?").tolist()


def test_names_join_however_they_are_spelled(table):
    read = table("File Name,label\nD:\\set\\A+1.TIF,x\n./day/b.png,y\nnight/b.png,z\nv1.2,w\n")
    names = ["a 1.jpg", "night/b.jpg", "day/b.png", "dusk/b.png", "v1.2.png", "c.png"]
    assert labels(read, names) == ["x", "z", "y", "?", "w", "?"]


def test_a_no_break_space_in_a_name_is_a_space(table):
    read = table("image,label\na\xa01.png,x\nb 2.png,y\n")
    assert labels(read, ["a 1.png", "b\u202f2.png"]) == ["x", "y"]


def test_an_exact_name_settles_a_shared_stem(table):
    assert labels(table("image,label\na.png,x\na.jpg,y\n"), ["a.jpg", "a.png"]) == ["y", "x"]


@pytest.mark.parametrize(
    ("rows", "names", "message"),
    [
        ("day/a.png,x\nnight/a.png,y", ["a.png"], "lines 2 and 3 differ"),
        ("a.png,x", ["day/a.png", "night/a.png"], "could be day/a.png or night/a.png"),
        ("a.png,x", ["b.png"], "names none of the images"),
    ],
)
def test_an_unclear_join_is_refused(table, rows, names, message):
    with pytest.raises(UserError, match=message):
        labels(table(f"image,label\n{rows}\n"), names)


def test_runaway_fits_are_empty(table):
    read = table("image_name;a;b\na.tif;1,5;0,25\nb.tif;;\nc.tif;1;6e158\nd.tif;-2;0,1\n")
    fits = read_fits(read, ["a", "b", "c", "d"])
    assert fits.iloc[0].tolist() == [1.5, 0.25]
    assert fits[1:].isna().all(axis=None)


def test_fivek_categories_are_clustered_without_light(table):
    rows = [
        f"{i},{'in,night,people' if i < 10 else 'out,day,nature'},light{i % 2}" for i in range(20)
    ]
    read = table("\n".join(["name,location,time,subject,light", *rows]))
    (grouping,) = read_groupings(str(read.path), map(str, range(21)), Search())
    assert grouping.labels.value_counts().to_dict() == {"in+night+people": 10, "out+day+nature": 10}
    (light,) = read_groupings(f"{read.path}:Light", ["3"], Search())
    assert light.labels.tolist() == ["light1"]


def test_attribute_lists_that_lost_their_last_letter(table):
    lists = ["no horizon#man-made#a#b#natural ligh", "open area#natural ligh"]
    read = table("\n".join(["image,attributes", *(f"{i}.png,{lists[i % 2]}" for i in range(12))]))
    leading, anywhere = read_groupings(str(read.path), read.names(), Search())
    assert leading.labels[:2].tolist() == ["NH+Man", "Nat+Op"]
    assert anywhere.labels[:2].tolist() == ["Nat+NH+Man", "Nat+Op"]
