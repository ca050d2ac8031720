import pytest

from assay.client.requests import Requests
from assay.client.scoring import LISTED, scoring_for
from assay.records import Logprob, Reply, Request, Server, Usage
from assay.settings import Settings


def requests_for(dialect):
    return Requests(Server(url="", dialect=dialect, model="m"), Settings())


def reply(body=None, request=None, **fields):
    head = {"id": "", "arm": "", "key": "", "http_status": 200, "started_at": 0, "elapsed_s": 0}
    return Reply(request=request or Request("/"), body=body, **head, **fields)


def vllm_row(token, logprobs):
    """vLLM puts the token that came first, whatever its rank."""
    row = {str(i): {"logprob": logprobs[i]} for i in (token, *range(LISTED))}
    body = {"choices": [{"prompt_logprobs": [None, row]}]}
    return scoring_for("vllm").scored([reply(body)], [99, token], 1)[0]


def test_the_listed_tokens_never_give_away_which_one_came():
    tied = [-1.0, -1.0, *[-6.0] * 30]
    positions = [vllm_row(token, tied) for token in (0, 1, 25)]
    assert positions[0].listed == positions[1].listed == positions[2].listed
    assert [position.logprob for position in positions] == [-1.0, -1.0, -6.0]


def test_sglang_native_logprobs_are_read_by_id():
    top = [None, [[-0.5, 7, "a"], [-1.5, 8, "b"]]]
    body = {"meta_info": {"input_top_logprobs": top, "input_token_logprobs": [[None, 1, ""], [-1.5, 8, "b"]]}}
    (position,) = scoring_for("sglang").scored([reply(body)], [1, 8], 1)
    assert (position.listed, position.logprob) == ([(7, -0.5), (8, -1.5)], -1.5)


def test_sglang_s_decoder_is_scored_on_the_native_route():
    scoring, server = scoring_for("sglang"), requests_for("sglang")
    assert scoring.sample(server, [1], 4, 9).path == "/v1/completions"
    request = scoring.sample(server, [1], 4, 9, scored=True, top_k=0)
    assert (request.path, request.body["input_ids"], request.body["prompt"]) == ("/generate", [1], [1])
    wanted = {"max_new_tokens": 4, "sampling_seed": 9, "top_k": -1, "temperature": 1.0, "min_p": 0.0}
    assert wanted.items() <= request.body["sampling_params"].items()
    about = {
        "completion_tokens": 1,
        "finish_reason": {"type": "length"},
        "output_token_logprobs": [[-1.5, 8, None]],
        "output_top_logprobs": [[[-0.5, 7, None], [-1.5, 8, None]]],
    }
    whole = reply({"meta_info": about}, request)
    assert scoring.sampled(whole) == [8]
    assert [position.listed for position in scoring.decoded(whole, [8])] == [[(7, -0.5), (8, -1.5)]]
    for fault in ({"completion_tokens": 2}, {"finish_reason": {"type": "abort"}}):
        assert scoring.sampled(reply({"meta_info": about | fault}, request)) is None


def test_sglang_s_digits_are_not_taken_for_ids():
    spelt = Logprob("7", -0.5, (("7", -0.5), ("8", -1.5)))
    assert scoring_for("sglang").decoded(reply(logprobs=(spelt,)), [22]) == []


def test_llama_cpp_is_never_made_to_emit_a_token_that_may_be_half_a_character():
    scoring = scoring_for("llama.cpp")
    assert {request.body["logit_bias"][0][0] for request in scoring.score("m", [5, 6, 7], 1)} == {5}
    row = {"id": 5, "logprob": -9.0, "top_logprobs": [{"id": 3, "logprob": -0.1}]}
    (position,) = scoring.scored([reply({"completion_probabilities": [row]})], [5, 6], 1)
    assert (position.listed, position.logprob) == ([(3, -0.1)], None)


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "llama.cpp"])
@pytest.mark.parametrize("body", [None, "text", [], {"choices": [{"prompt_logprobs": [None, {"x": 1}]}]}])
def test_a_reply_of_another_shape_scores_nothing(dialect, body):
    assert scoring_for(dialect).scored([reply(body)], [1, 2], 1) == [None]


def test_a_sample_that_lacks_some_of_its_ids_is_not_used():
    assert scoring_for("vllm").sampled(reply(token_ids=[1, 2], usage=Usage(completion_tokens=3))) is None


def test_llama_cpp_s_router_is_told_whose_tokenizer_is_meant():
    server = requests_for("llama.cpp")
    for request in (scoring_for("llama.cpp").tokenize(server, "a"), server.dialect.tokenize("m", "a")):
        assert (request.body["model"], request.body["content"]) == ("m", "a")
