import csv
import gzip
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from making import picture, pictures, rows, write_folder

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.sources.discovery import Found
from tailwise.sources.indexing import Job, index
from tailwise.sources.settings import Context

FILES = ["a.jpg", "sub/b.jpg", "café.jpg"]
CAPTIONS = [["one, two", "NA"], ['a "quote"'], ["été 🙂"]]
PAIRS = [(FILES[0], "one, two"), (FILES[1], 'a "quote"'), (FILES[0], "NA"), (FILES[2], "été 🙂")]
CSV = 'filepath,title\na.jpg,"one, two"\nsub/b.jpg,"a ""quote"""\na.jpg,NA\ncafé.jpg,été 🙂\n'
TSV = "".join(f"{file}\t{caption}\n" for file, caption in PAIRS)
RECORDS = [{"image": file, "caption": caption} for file, caption in PAIRS]
COCO = {
    "images": [{"id": 9 - n, "file_name": file, "coco_url": "x"} for n, file in enumerate(FILES)],
    "annotations": [{"image_id": 9 - FILES.index(f), "caption": c} for f, c in PAIRS],
}
KARPATHY = [
    {"filename": file.split("/")[-1], "filepath": file.rpartition("/")[0], "split": split}
    | {"sentences": [{"raw": text} for text in own]}
    for file, own, split in zip(FILES, CAPTIONS, ["train", "restval", "train"], strict=True)
]
FORMS = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n").replace("sub/", ".\\sub\\"),
    "mac.csv": CSV.replace("\n", "\r").replace("café", unicodedata.normalize("NFD", "café")),
    "semicolons.csv": "File Name;Caption\n" + TSV.replace("\t", ";"),
    "spaced.csv": CSV.replace("filepath,title", " FILEPATH , Title ").replace("g,", "g , "),
    "titled.csv": "Our pictures, 2026\n\n" + CSV.replace("\n", ",\n,,\n\n"),
    "other-case.csv": CSV.replace("sub/b.jpg", "SUB/B.JPG"),
    "from-elsewhere.tsv": "path\ttext\n" + "".join(f"C:\\me\\{x}\n" for x in TSV.splitlines()),
    "open_clip.csv": "filepath\ttitle\n" + TSV,
    "flickr.token.txt": TSV.replace(".jpg", ".jpg#0"),
    "pandas.tsv": "path\ttext\n"
    + "".join(f"{f}\t{c}\n" for f, c in zip(FILES, CAPTIONS, strict=True)),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "blip.json": "\ufeff" + json.dumps(RECORDS),
    "lists.json": json.dumps(
        [{"Image": f, "CAPTION": c} for f, c in zip(FILES, CAPTIONS, strict=True)]
    ),
    "coco.json": json.dumps(COCO),
    "karpathy.json": json.dumps({"images": KARPATHY}),
    "plain.parquet": pa.Table.from_pylist(RECORDS),
    "lists.parquet": pa.table({"Image_Path": FILES, "captions": CAPTIONS}),
}


@pytest.fixture
def data(tmp_path):
    return write_folder(tmp_path / "data", {file: picture(n) for n, file in enumerate(FILES)})


def added(folder, name, content, **options):
    if isinstance(content, pa.Table):
        pq.write_table(content, folder / name)
    else:
        write_folder(folder, {name: content})
    return tailwise.add(folder / name, pool=folder.parent / "pool", **options)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_pool_of_the_clean_file(data, name):
    pool = added(data, name, FORMS[name])
    assert rows(pool, "key", "captions") == list(zip(FILES, CAPTIONS, strict=True))
    assert pictures(pool) == [picture(n) for n in range(3)]


def test_absolute_paths_and_another_root_are_followed(tmp_path, data):
    (lists := tmp_path / "lists").mkdir()
    with pytest.raises(TailwiseError, match=r"'a\.jpg', and none of 4 tried .* --images"):
        added(lists, "a.csv", CSV)
    assert rows(added(lists, "a.csv", CSV, images=data), "key") == [(f,) for f in FILES]
    pool = added(lists, "b.tsv", f"path\ttitle\n{data}/sub/b.jpg\tabsolute")
    pool = added(lists, "c.tsv", "path\ttitle\na.jpg\tthe recorded root")
    assert rows(pool, "key")[3:] == [("sub/b.jpg",), ("a.jpg",)]


def test_a_lone_quote_in_a_tsv_swallows_no_rows(data):
    pool = added(data, "a.tsv", 'path\ttext\na.jpg\t"so it begins\nsub/b.jpg\t\ncafé.jpg\t12"\n')
    assert rows(pool, "caption") == [('"so it begins',), ("",), ('12"',)]


def test_other_names_are_given_once_and_further_columns_are_carried(data):
    table = "Bild,Wort,Art,uid,n,q\na.jpg,Hund,3.0,007,1,0.5\nsub/b.jpg,Katze,,008,2,\n"
    with pytest.raises(TailwiseError, match="--image-field"):
        added(data, "a.csv", table.replace("uid", "u"))
    with pytest.raises(TailwiseError, match=r"no 'word' for --caption-field. It has: art, bild"):
        added(data, "a.csv", table, image_field="Bild", caption_field="word")
    added(data, "a.csv", table, image_field="Bild", caption_field="Wort", label_field="art")
    pool = added(data, "b.csv", "bild,wort\ncafé.jpg,Maus")
    assert rows(pool, "caption", "label", "uid", "n", "q") == [
        ("Hund", 3, "007", 1, 0.5),
        ("Katze", None, "008", 2, None),
        ("Maus", None, None, None, None),
    ]


def test_every_row_is_accounted_for_and_a_late_picture_is_picked_up(data):
    lines = [{"image": "a.jpg", "text": "x" * 100_001}, {"image": "late.jpg"}, {"text": "alone"}]
    content = "\n".join([*map(json.dumps, lines), '{"image": "sub/b', "[" * 200 + "]" * 200])
    assert rows(added(data, "a.jsonl", content), "reason") == [
        ("caption has over 100,000 characters",),
        ("its file is missing",),
        ("no picture",),
        ("its line is not a JSON object",),
        ("its JSON is nested over 100 deep",),
    ]
    write_folder(data, {"late.jpg": picture(7)})
    with pytest.warns(TailwiseWarning, match="1 sample is new"):
        pool = tailwise.add(data / "a.jsonl", pool=data.parent / "pool")
    assert rows(pool, "key", "status")[5:] == [("late.jpg", "kept")]


@pytest.mark.parametrize(
    ("split", "kept"), [(None, [0]), ("Validation,test", [1, 2]), ("all", [0, 1, 2])]
)
def test_other_splits_stay_out_unless_they_are_asked_for(data, split, kept):
    table = pa.table({"image": FILES, "text": FILES, "Split": ["Train", "val", "test"]})
    statuses = rows(added(data, "a.parquet", table, split=split), "status")
    assert [row for row, (status,) in enumerate(statuses) if status == "kept"] == kept


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "path,text\na.jpg,one, two\n", "3 cells in line 2, and 2 in its header"),
        ("a.csv", 'path,text\na.jpg,x\nsub/b.jpg,"open\na.jpg,y\n', "a quote in line 3"),
        ("a.csv", CSV.encode("utf-16"), "is not UTF-8"),
        ("a.csv", "path,text,split\na.jpg,x,val", "has no split train, only val"),
        ("cc3m.tsv", 'a "bare quote\thttp://example.com/a.jpg\n', "with img2dataset"),
        ("a.parquet", pa.table({"URL": ["http://example.com"], "TEXT": ["x"]}), "img2dataset"),
        ("a.parquet", pa.table({"path": [[1]], "text": ["x"]}), "unexpected type"),
        ("a.json", '{"name": "not annotations"}', "not laid out as COCO's"),
        ("a.json", "[" * 100_000, "nested over 100 deep"),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_is_refused_with_its_cause(data, name, content, message):
    with pytest.raises(TailwiseError, match=message):
        added(data, name, content)


def test_a_hugging_face_image_folder_is_read_by_its_metadata(tmp_path):
    files = {f"{split}/x/a.jpg": picture(0) for split in ("train", "test")}
    files["train/metadata.csv"] = "file_name,text\nx/a.jpg,for training"
    files["test/metadata.jsonl"] = '{"file_name": "x/a.jpg", "text": "for testing"}'
    with pytest.warns(TailwiseWarning, match="test/metadata.jsonl, are not in the train split"):
        pool = tailwise.add(write_folder(tmp_path / "set", files), pool=tmp_path / "pool")
    assert rows(pool, "key", "caption", "label") == [("x/a.jpg", "for training", None)]


def test_hugging_face_parquet_is_unpacked_with_its_class_names(tmp_path, data):
    cells = [{"bytes": picture(5), "path": None}, {"bytes": picture(6), "path": "x.jpg"}]
    cells += [{"bytes": None, "path": f"{data}/a.jpg"}, None]
    features = {"info": {"features": {"label": {"names": ["zebra", "crane", "crane"]}}}}
    table = pa.table(
        {"image": cells, "label": [2, 0, -1, 1]}, metadata={"huggingface": json.dumps(features)}
    )
    (folder := tmp_path / "set").mkdir()
    for name in "train-00001", "validation-00000":
        pq.write_table(table, folder / f"{name}.parquet")
    whole = (folder / "train-00001.parquet").read_bytes()
    (folder / "train-00000.parquet").write_bytes(whole[: len(whole) // 2])
    with pytest.warns(TailwiseWarning) as notes:
        pool = tailwise.add(folder, pool=tmp_path / "pool")
    said = ["validation-00000.parquet, are not", "00000.parquet cannot be read", "copied into"]
    assert all(text in str(note.message) for text, note in zip(said, notes, strict=True))
    assert rows(pool, "label", "label_name") == [
        (2, "crane (2)"),
        (0, "zebra"),
        (None, None),
        (1, "crane (1)"),
    ]
    assert pictures(pool) == [picture(5), picture(6), picture(0), None]


TEXT = st.text(st.sampled_from([*"ab ,;|\t\n\"'\\é🙂", "\r"]), max_size=8).map(str.strip)
FUZZING = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(path):
    return index(Job(Found(path, "table"), None, Context(pool=path.parent))).reading


@FUZZING
@given(st.lists(TEXT, min_size=3, max_size=3), st.sampled_from(",;\t|"), st.sampled_from([0, 1]))
def test_any_captions_come_back_from_a_table_with_their_own_pictures(data, texts, mark, quoting):
    with (data / "a.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=mark, quoting=quoting)
        writer.writerows([("path", "text"), *zip(FILES, texts, strict=True)])
    samples = read(data / "a.csv").samples.to_pydict()
    assert (samples["key"], samples["captions"]) == (FILES, [[text] for text in texts])


@FUZZING
@given(st.sampled_from(sorted(FORMS)), st.floats(0, 1), st.binary(max_size=6), st.integers(0, 40))
def test_damage_never_crashes_a_reader_or_gives_a_picture_anothers_caption(
    data, name, place, junk, lost
):
    if isinstance(content := FORMS[name], pa.Table):
        pq.write_table(content, sink := pa.BufferOutputStream())
        content = sink.getvalue().to_pybytes()
    content = content.encode() if isinstance(content, str) else content
    at = int(place * len(content))
    (data / name).write_bytes(content[:at] + junk + content[at + lost :])
    samples = read(data / name).samples.to_pylist()
    for sample in (s for s in samples if not s["problem"] and not lost and "parquet" not in name):
        others = {text for file, text in PAIRS if file != sample["key"]}
        assert not others & set(sample["captions"])
