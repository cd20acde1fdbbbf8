"""`dyn bench`, through libdyn and against a mock of OpenAI's completions API."""

import json
import statistics
import threading

import pytest
from harness import PATIENCE_S, dyn, json_lines
from mock_server import MockServer

# Requests; shared, own prompt and output tokens; the tokens that count.
WORKLOADS = {
    "prefill": (1, 0, 1024, 1, 1024),
    "long": (1, 0, 4096, 1, 4096),
    "one": (1, 0, 16, 128, 128),
    "batch": (32, 0, 128, 128, 32 * 128),
    "shared": (32, 1024, 32, 64, 32 * 64),
}


class Peer:
    def __init__(self):
        self.bodies = []
        self.usage = {}  # These replace the true counts.
        self.together = threading.Barrier(1)
        self.server = MockServer(self.answer)

    def answer(self, exchange):
        if exchange.path == "/v1/models":
            return exchange.reply(200, b'{"data": [{"id": "served"}]}')
        assert exchange.path == "/v1/completions"
        body = json.loads(exchange.rfile.read(int(exchange.headers["Content-Length"])))
        self.bodies.append(body)
        self.together.wait(PATIENCE_S)
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": body["max_tokens"]} | self.usage
        return exchange.reply(200, json.dumps({"usage": usage}).encode())

    def bench(self, *args, path="", check=True):
        return dyn("bench", "--url", self.server.url + path, "--json", *args, env={}, check=check)


@pytest.fixture
def peer():
    peer = Peer()
    with peer.server:
        yield peer


def check_standard_results(output, runs):
    results = json_lines(output)
    assert [result["workload"] for result in results] == list(WORKLOADS)
    for result, (*shape, counted) in zip(results, WORKLOADS.values(), strict=True):
        assert [result[key] for key in ("requests", "shared_tokens", "prompt_tokens", "output_tokens")] == shape
        seconds = result["seconds"]
        assert len(seconds) == runs
        for key, pick in (("", statistics.median), ("min_", max), ("max_", min)):
            assert result[key + "tokens_per_s"] == pytest.approx(counted / pick(seconds), abs=0.06)


def test_the_five_workloads_run_through_libdyn(echo):
    check_standard_results(echo.dyn("bench", "--json", "--runs", 2).stdout, 2)


def test_the_five_workloads_run_against_a_url(peer):
    check_standard_results(peer.bench().stdout, 3)
    assert len(peer.bodies) == 4 * sum(shape[0] for shape in WORKLOADS.values())


def test_a_custom_workload_prints_a_table(echo):
    header, row = echo.dyn("bench", "--requests", 3, "--prompt-tokens", 5, "--output-tokens", 7).stdout.splitlines()
    assert "tokens/s" in header
    assert row.split()[:6] == ["custom", "3", "0", "5", "7", "output"]


def test_a_workload_that_does_not_fit_gives_no_rate(echo):
    done = echo.dyn("bench", "--json", "--prompt-tokens", 8190, "--output-tokens", 100, check=False)
    assert (done.returncode, done.stdout) == (1, "")


def test_requests_run_at_once_and_each_run_has_fresh_ids(peer):
    peer.together = threading.Barrier(32)
    for _ in range(2):
        peer.bench("shared", "--runs", 1, "--vocabulary", 5000)
    prompts = [tuple(body.pop("prompt")) for body in peer.bodies]
    assert peer.bodies == [{"model": "served", "max_tokens": 64, "temperature": 0, "ignore_eos": True}] * 128
    assert {len(prompt) for prompt in prompts} == {1056}
    assert len({prompt[:1024] for prompt in prompts}) == 4
    assert len({prompt[1024:] for prompt in prompts}) == 128
    assert max(map(max, prompts)) < 5000


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/completions"])
def test_the_url_model_and_key_are_taken_as_given(peer, path):
    peer.bench("one", "--model", "mine", "--api-key", "key", path=path)
    assert {body["model"] for body in peer.bodies} == {"mine"}
    assert {exchange.headers["Authorization"] for exchange in peer.server.seen} == {"Bearer key"}


@pytest.mark.parametrize(
    ("usage", "cause"),
    [
        ({"completion_tokens": 5}, "5 output tokens, not 128"),
        ({"prompt_tokens": 17}, "17 prompt tokens, not 16"),
        ({"prompt_tokens_details": {"cached_tokens": 15}}, "15 tokens of a fresh prompt cached"),
        ({"completion_tokens": None}, "no usage counts"),
    ],
)
def test_wrong_counts_give_no_rate(peer, usage, cause):
    peer.usage = usage
    done = peer.bench("one", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_servers_error_is_one_line(peer):
    peer.server.answer = lambda exchange: exchange.reply(500, b"out of\nmemory")
    (line,) = peer.bench("one", check=False).stderr.splitlines()
    assert "HTTP 500" in line and "memory" in line
