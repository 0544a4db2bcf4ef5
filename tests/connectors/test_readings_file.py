import pytest

from bpmn_iot.readings import ReadingsError, numbers, read_rows


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "r.csv").write_bytes(text.encode(encoding))
        return tmp_path / "r.csv"

    return save


def test_cells_are_typed(saved):
    path = saved('n,x,ok,none,id,ip,RH,Value\n3,-1.5e1,TRUE,,007,10.100.100.100,"a, b",n/a\n')
    [row] = read_rows(path)
    assert row == {
        "n": 3,
        "x": -15.0,
        "ok": True,
        "none": None,
        "id": "007",
        "ip": "10.100.100.100",
        "RH": "a, b",
        "value": "n/a",
    }
    assert [type(row[name]) for name in ("n", "x", "ok")] == [int, float, bool]


@pytest.mark.parametrize(
    "text",
    [
        "site,temp\nn,30.5\ns,-2",
        "\ufeffsite,temp\r\nn,30.5\r\ns,-2\r\n",
        "site,temp\rn,30.5\rs,-2\r",
        "site;temp\nn;30,5\ns;\u22122\n",
        "site\ttemp\nn\t30.5\ns\t-2\n",
        'site,temp\nn,"30,5"\ns,-2\n',
        '\n site , temp \n\nn, "30.5"\n,\ns , -2\n\n',
        "site,temp,,\nn,30.5,,\ns,-2\n",
        "sep=:\nsite:temp\nn:30.5\ns:-2\n",
        "North tower\n# made 2025, by hand\n\nsite,temp\nn,30.5\ns,-2\n",
        "Readings, north tower;\n;\nsite;temp\nn;30,5\ns;-2\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text):
    assert list(read_rows(saved(text))) == [{"site": "n", "temp": 30.5}, {"site": "s", "temp": -2}]
    assert numbers(saved(text), "temp") == [30.5, -2.0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TEMP\n30,5\n\n07\n", [30.5, 7]),
        (",Temp\n0,30.5\n", [30.5]),
        ("temp\n", []),
        ("a,temp\nx,1.234\n", [1.234]),
        ("a;temp\nx;1,234\ny;2,5\n", [1.234, 2.5]),
        ("a;temp\nx;1.234\ny;2,5\n", [1234, 2.5]),
        ("a;temp\n0,5;1,234\n", [1.234]),
        ('a,temp\nx,"1,234"\ny,"1,234.5"\n', [1234, 1234.5]),
        ("a,temp\ntotal,1\nx,2\ntotal,3\n", [1, 2, 3]),
    ],
)
def test_numbers_follow_what_the_file_shows(saved, text, expected):
    assert numbers(saved(text), "temp") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,temp\nx,1\n\ny,hot\n", r"r\.csv:4: .*'temp', found 'hot'\. Write"),
        ("a,temp\nx,NaN\n", ":2: .*'NaN'"),
        ("a,temp\nx,1e999\n", ":2: .*'1e999'"),
        ("a,temp\nx,\n", ":2: .*an empty cell"),
        ("a,b\n1,2\n", ":1: expected a column named 'temp', found 'a', 'b'"),
    ],
)
def test_a_row_without_its_number_is_never_skipped(saved, text, message):
    with pytest.raises(ReadingsError, match=message):
        numbers(saved(text), "temp")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,temp\nx,30,5\ny,31,5\n", ":2: expected 2 cells.*found 3: 'x,30,5'"),
        ("a,temp\nx,1\ny\n", ":3: expected 2 cells.*found 1"),
        ("temp\n1;x\n2;y\n", ":2: expected 1 cell"),
        ("Title\na;temp\nx;y\n", "delete .*title"),
        ("Title\ntemp\n1\n", ":1: either this line is a title, or 'temp'"),
        ("Where,What\nsite,temp\nn,1\n", ":1: either this line is a title, or 'temp'"),
        ("site,temp\n,°C\nn,1\n", ":1: .*'°C' below it should be a number"),
        ("a;temp\nx;1,234\n", ":2: '1,234' .* may mean 1.234 or 1234"),
        ("a;temp\nx;1.234\n", ":2: '1.234' .* may mean 1.234 or 1234"),
        ("x,1\ny,2\n", ":1: expected column names"),
        ("temp,temp\n1,2\n", ":1: two columns"),
        ("a,temp\nx,1\na,temp\ny,2\n", ":3: the header appears again"),
        ("a,temp\nx,1\nTotal,1\n", ":3: 'Total' looks like a summary"),
        ('a,temp\n"x,1\ny,2\n', ":2: broken CSV"),
        ("\n", "is empty"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(saved, text, message):
    with pytest.raises(ReadingsError, match=message):
        list(read_rows(saved(text)))
    with pytest.raises(ReadingsError, match=message):
        numbers(saved(text), "temp")


def test_a_value_in_a_column_without_a_name_is_not_lost(saved):
    with pytest.raises(ReadingsError, match=":2: '0' is in column 1, which has no name"):
        list(read_rows(saved(",temp\n0,30.5\n")))


def test_a_file_that_cannot_be_read_says_why(saved, tmp_path):
    with pytest.raises(ReadingsError, match="No such file"):
        numbers(tmp_path / "absent.csv", "temp")
    with pytest.raises(ReadingsError, match="CSV UTF-8"):
        numbers(saved("temp\n1\n", "utf-16"), "temp")
