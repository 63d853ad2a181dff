import datetime as dt
import ipaddress
import pickle
import re
import sqlite3
import threading
import tracemalloc
from collections import Counter, OrderedDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from dagy.values.codec import NULL, UnreadableValue, UnstorableValue, has_blobs, is_plain, pack, unpack
from tests.values.kit import exact, new_codec, python, round_trip

NEW_YORK = ZoneInfo("America/New_York")
LARGE = bytes(range(256)) * 200

VALUES = [
    *(None, True, 0, 1, 1.0, "1", b"1", -0.0, float("nan"), float("-inf"), 9007199254740993),
    *(2**63, 2**64, -(2**63) - 1, 2**70, -(2**71), "\ud800 \udfff", "\ud83d\ude00", "😀", "Ç\x00\x05"),
    *(bytearray(b"x"), [bytearray()], LARGE, bytearray(LARGE), "é" * 40_000, (), ((1,), [2]), [[], {}]),
    *(set(), {1, "a", (2, 3), None}, frozenset({frozenset({1})}), {2**70: 1, (1, (2,)): 2, None: 3, b"k": 4}),
    *({"b": 1, "a": 2}, OrderedDict(b=1, a=(2,)), defaultdict(list, a=[1]), defaultdict(), Counter("aab")),
    *(deque([1], maxlen=3), range(2**70, 0, -3), SimpleNamespace(a=(1,)), complex(-0.0, float("inf"))),
    *(
        Fraction(2**70, 3),
        Decimal("1.10"),
        Decimal("-0E+3"),
        Decimal("NaN"),
        UUID(int=7),
        re.compile("a", re.I),
    ),
    *(Path("a/b"), PurePosixPath("/a"), PureWindowsPath("C:/a"), ipaddress.ip_network("10.0.0.0/8")),
    *(dt.date.min, dt.datetime.max, dt.time(1, 2, 3, 4, dt.UTC, fold=1), dt.timedelta(-1, 2, 3)),
    dt.datetime(2027, 11, 7, 1, 30, tzinfo=NEW_YORK, fold=1),
    dt.datetime(2027, 3, 14, 2, 30, tzinfo=NEW_YORK),
    dt.datetime(2027, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=5, seconds=1), "Odd")),
    *(dt.datetime(2027, 1, 1, tzinfo=zone) for zone in (tz.UTC, tz.tzlocal(), tz.tzoffset("X", 60))),
    dt.datetime(2027, 1, 1, tzinfo=tz.gettz("Europe/Oslo")),
]

HASHABLE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=5)
    | st.binary(max_size=5)
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.sampled_from([None, dt.UTC, NEW_YORK])),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
ANYTHING = st.recursive(
    HASHABLE | st.sampled_from(VALUES),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(HASHABLE, inner, max_size=4),
    max_leaves=8,
)


def test_every_standard_type_comes_back_exactly_and_has_bytes_of_its_own(codec):
    for value in [*VALUES, 10**5000]:
        assert exact(codec.decode(codec.encode(value))) == exact(value)
        assert exact(unpack(pack(value))) == exact(value)
    assert len({codec.content_digest(codec.encode(value)) for value in VALUES}) == len(VALUES)


@given(st.lists(ANYTHING, max_size=4))
def test_any_nesting_survives_encoding_splitting_and_joining(items):
    codec = new_codec()
    data = codec.encode(items)

    assert exact(codec.decode(data)) == exact(items)
    assert codec.encode(codec.decode(data)) == data
    assert list(codec.split_list(data)) == [codec.encode(item) for item in items]
    assert exact(codec.decode(codec.join_list(codec.split_list(data)))) == exact(items)


def test_the_stored_format_does_not_change(codec):
    value = [1, "a", (2**64,), {3}, Decimal("1.0"), dt.date(2027, 1, 2), Path("p")]

    assert codec.encode(None) == NULL == b"\xc0"
    assert codec.encode(value) == (
        b"\x97\x01\xa1a\x92\xc7\x00\x0a\x92\xc7\x00\x14\xc4\x09\x01" + bytes(8) + b"\x92\xc7\x00\x0b\x03"
        b"\x93\xc7\x00\x19\xafdecimal.Decimal\xa31.0\x92\xc7\x00\x1e\xaa2027-01-02\x92\xc7\x00\x05\xa1p"
    )


def test_plain_values_load_no_heavy_library_and_sets_encode_alike_under_any_hash_seed(tmp_path):
    script = (
        "import sys, dagy.values.annotations, dagy.fingerprints.code\n"
        "from dagy.values.codec import pack, unpack\n"
        "data = pack([{'a', 'b', 'c', 1, ('x', 2), frozenset('yzw'), None}, set('abcdef')]); unpack(data)\n"
        "assert not {'numpy', 'pandas', 'pyarrow', 'pydantic', 'cryptography'} & set(sys.modules)\n"
        "print(data.hex())"
    )
    assert len({python("-c", script, cwd=tmp_path, PYTHONHASHSEED=seed) for seed in "12"}) == 1


def test_an_unstorable_part_is_named_by_its_path_with_a_remedy(codec):
    connection = sqlite3.connect(":memory:")
    with pytest.raises(UnstorableValue) as caught:
        codec.encode({"rows": [{"conn": connection}]})
    connection.close()

    error = pickle.loads(pickle.dumps(caught.value))
    assert error.path == "['rows'][0]['conn']"
    assert all(part in str(error) for part in (error.path, "sqlite3.Connection", "pickle=True"))


@pytest.mark.parametrize("base", [str, int, float, bytes, list, dict, tuple, set, OrderedDict, Decimal])
def test_a_subclass_is_never_passed_off_as_its_base(codec, base):
    value = type("Special", (base,), {})()

    with pytest.raises(UnstorableValue, match="Special"):
        codec.encode([value])
    assert type(codec.decode(codec.encode([value], pickle=True))[0]) is type(value)


@pytest.mark.parametrize(
    ("value", "remedy"), [((n for n in ()), "list("), ({}.keys(), "list("), (defaultdict(lambda: 1), "dict(")]
)
def test_the_remedy_suits_the_value(codec, value, remedy):
    with pytest.raises(UnstorableValue, match=re.escape(remedy)):
        codec.encode(value)


def test_a_cycle_is_refused_unless_pickled_and_sharing_is_no_cycle(codec):
    shared = [(1,)]
    looped = {"a": [shared, shared]}
    assert round_trip(looped) == looped
    looped["a"].append(looped)

    with pytest.raises(UnstorableValue, match=r"\['a'\]\[2\].*contains itself"):
        codec.encode(looped)
    back = codec.decode(codec.encode(looped, pickle=True))
    assert back["a"][2] is back


def test_nesting_has_a_stated_limit(codec):
    value = 1
    for _ in range(100):
        value = OrderedDict(a=value)
    assert round_trip(value) == value
    with pytest.raises(UnstorableValue, match="more than 100 deep"):
        codec.encode([value])


@pytest.mark.parametrize(("filler", "turns"), [("", 2000), ("x" * 20_000, 200)], ids=["inline", "blobs"])
def test_joining_without_end_gives_an_error_and_no_crash(codec, filler, turns):
    data = NULL
    for _ in range(turns):
        data = codec.join_list([data, codec.encode(filler)])
    with pytest.raises(UnreadableValue, match="nested too deeply"):
        codec.decode(data)


class Explosive:
    def __reduce__(self):
        return divmod, (1, 0)


def test_only_decode_unpickles(codec):
    data = codec.encode({"fine": 1, "odd": Explosive()}, pickle=True)

    assert codec.view(data) == {"fine": 1, "odd": f"<pickled {__name__}.Explosive>"}
    with pytest.raises(UnreadableValue, match="ZeroDivisionError"):
        codec.decode(data)
    assert codec.encode([1], pickle=True) == codec.encode([1])
    with pytest.raises(UnstorableValue, match=r"\[0\]\[0\].*cannot be pickled"):
        codec.encode([[threading.Lock()]], pickle=True)


@pytest.mark.parametrize(("data", "cause"), [(b"\x92\x01", "damaged"), (b"\x91\xc7\x00\x7f", "Upgrade dagy")])
def test_damaged_or_newer_data_is_a_clear_error(codec, data, cause):
    with pytest.raises(UnreadableValue, match=cause):
        codec.decode(data)


def test_large_values_leave_only_a_digest_and_all_their_blobs_are_listed(codec):
    inner = codec.encode({"image": LARGE, "text": "x" * 40_000})
    outer = codec.join_dict({"inner": inner, "padding": codec.encode("y" * 32_760)})

    assert len(inner) < 50 and len(outer) < 50
    assert has_blobs(outer) and not is_plain(outer)
    assert sorted(codec.blob_digests(outer)) == sorted(codec.blobs) and len(codec.blobs) == 3
    assert codec.decode(outer)["inner"]["image"] == LARGE


def test_small_values_are_plain_unless_they_hold_a_path(codec):
    data = codec.encode({"a": (1, dt.date.max)})

    assert is_plain(data) and not has_blobs(data) and not codec.blobs
    assert not is_plain(codec.encode([Path("a")]))


def test_splitting_and_joining_fetch_no_item(codec):
    items = [codec.encode(LARGE), codec.encode("x" * 40_000)]

    assert codec.split_list(codec.join_list(items)) == items
    assert codec.blobs.fetched == []


def test_sets_split_in_order_and_ranges_lazily(codec):
    def items(value):
        return [codec.decode(item) for item in codec.split_list(codec.encode(value))]

    assert items({10, 9, -1}) == [-1, 9, 10]
    assert items(deque("ab", 5)) == items(("a", "b")) == ["a", "b"]
    assert items(list(range(20_000))) == list(range(20_000))
    endless = codec.split_list(codec.encode(range(10**15)))
    assert len(endless) == 10**15 and codec.decode(endless[5:][2]) == 7


@pytest.mark.parametrize("value", ["text", "x" * 40_000, {"a": 1}, None, 3, 2**70, Decimal(1)], ids=type)
def test_splitting_anything_else_names_its_type(codec, value):
    with pytest.raises(TypeError, match=type(value).__name__):
        codec.split_list(codec.encode(value))


def test_a_path_counts_by_its_content_wherever_it_is(codec, tmp_path):
    file = tmp_path / "folder" / "a.txt"
    file.parent.mkdir()
    spilled = codec.join_list([codec.encode([file, "x" * 40_000]), codec.encode("y" * 32_760)])
    values = [codec.encode({file: 1}), codec.encode(file.parent), spilled]

    def digests(text):
        if text is not None:
            file.write_text(text)
        return {codec.content_digest(data) for data in values}

    missing, first, second = digests(None), digests("1"), digests("2")
    assert len(missing | first | second) == 9
    (file.parent / ".dagy").mkdir()
    assert digests("1") == first


def test_large_bytes_are_not_copied_on_their_way_to_a_blob(codec):
    value = {"data": bytes(20_000_000)}
    tracemalloc.start()
    codec.encode(value)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 2_000_000


def test_threads_share_a_codec_and_processes_get_a_copy():
    codec = pickle.loads(pickle.dumps(new_codec("hunter2")))
    values = [[n, 2**70 + n, ("hunter2",)] for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        encoded = list(pool.map(codec.encode, values))

    assert [codec.decode(data) for data in encoded] == values
    assert b"hunter2" not in b"".join(encoded)
