import io

from fireside.engine_api.messages import Failed, GenerationRequest, TokenDelta, TokenLogprobs
from fireside.engine_api.settings import Sampling
from fireside.worker.host import merge_deltas
from fireside.worker.protocol import Cancel, frame_of, read_commands


def test_frames_keep_their_types_and_one_cut_short_is_the_end():
    sent = [GenerationRequest(id=1, prompt=[5, 6], sampling=Sampling(logit_bias={7: -1.0}, stop=("a",))), Cancel(1)]
    whole = frame_of(sent)
    for cut in range(len(whole)):
        assert list(read_commands(io.BytesIO(whole + whole[:cut]))) == sent


def test_pieces_are_joined_within_their_own_request():
    first, second = TokenLogprobs(1, -1.0, []), TokenLogprobs(3, -2.0, [])
    others = [TokenDelta(8, "x", [2]), Failed(8, "No."), TokenDelta(7, "held", [])]
    reports = [TokenDelta(7, "a", [1], [first]), *others[:2], TokenDelta(7, "b", [3], [second]), others[2]]
    assert merge_deltas(reports) == [TokenDelta(7, "ab", [1, 3], [first, second]), *others]
