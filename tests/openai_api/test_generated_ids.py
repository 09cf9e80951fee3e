from fireside.server.api.generated_ids import BYTES_FOR_EACH, GeneratedIds


def test_the_ids_kept_are_bounded_and_each_persons_own():
    known, ids = GeneratedIds(), list(range(BYTES_FOR_EACH // 12))
    known.remember("ann", "model", "kept", [1, 2])
    known.remember("ann", "model", "kept", [3])
    known.remember("bob", "model", "his", [4])
    for text in "abcd":
        known.remember("ann", "model", text, ids)
        assert known.get("ann", "model", " kept\n") == [1, 2]
    assert [bool(known.get("ann", "model", text)) for text in "abcd"] == [False, False, True, True]
    assert (known.get("bob", "model", "his"), known.get("bob", "model", "kept")) == ([4], [])
    assert known.get("ann", "another model", "kept") == []
