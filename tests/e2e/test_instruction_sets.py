"""A real model is as accurate on every instruction set that this machine can run."""

from harness import PATIENCE_S
from test_logprobs import check_against_reference


def test_every_instruction_set(start_daemon, smol):
    flags = ("--model", smol, "--device", "cpu")
    refused = start_daemon(*flags, env={"DYN_INSTRUCTION_SET": "abacus"}, ready=False)
    assert refused.process.wait(PATIENCE_S) != 0
    names = refused.log().strip().split("no instruction set 'abacus'; it has ")[1].split(", ")

    for name in names:
        daemon = start_daemon(*flags, env={"DYN_INSTRUCTION_SET": name})
        assert daemon.worker()["detail"].startswith(f"{name},")
        check_against_reference(daemon, "SmolLM2-135M-Instruct")
        daemon.stop()
