"""Two real processes against one. A single launch runs every scenario, and each test reads one result."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from tests.distributed import scenarios
from tests.distributed.scenarios import SCENARIOS
from tests.runs import HEADS, relative_error, weights

LAUNCH_LIMIT = 1500
pytestmark = [pytest.mark.slow, pytest.mark.timeout(LAUNCH_LIMIT + 120), pytest.mark.xdist_group("two_ranks")]


def launch(folder, pattern):
    """The ranks meet through a file and talk over loopback."""
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    shared["CUDA_VISIBLE_DEVICES"] = ""  # or a sharded model would ask for a GPU on each rank
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command, ranks = [sys.executable, "-X", "faulthandler", "-m", scenarios.__name__, folder, pattern], []
    try:
        for rank in "01":
            with (folder / f"rank{rank}.log").open("w") as log:
                environment = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
                root = Path(__file__).parents[2]
                ranks.append(subprocess.Popen(command, env=environment, cwd=root, stdout=log, stderr=log))
        with suppress(subprocess.TimeoutExpired):  # the tests of unfinished scenarios fail, with the log
            ranks[0].wait(LAUNCH_LIMIT)
            ranks[1].wait(60)
    finally:
        for process in ranks:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def on_two_ranks(request, tmp_path_factory):
    """A function from a scenario's name to each rank's result. Only the selected tests' scenarios are run."""
    folder = tmp_path_factory.mktemp("ranks")
    selected = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    launch(folder, f"^({'|'.join(selected)})$")

    def results(name):
        files = [folder / name / f"rank{rank}.result" for rank in (0, 1)]
        if not all(file.exists() for file in files):
            logs = [(folder / f"rank{rank}.log").read_text().rpartition(f"=== {name}\n")[2] for rank in (0, 1)]
            pytest.fail("\n".join(log.partition("\n===")[0][-4000:] for log in logs), pytrace=False)
        return [torch.load(file) for file in files]

    return results


def named(pattern):
    return pytest.mark.parametrize("name", [name for name in SCENARIOS if re.match(pattern, name)])


def assert_same_training(ranks, expected, head):
    """The update itself is compared too, so that weights that hardly moved cannot pass."""
    start = weights(HEADS[head][0]())
    assert ranks[0].equal(ranks[1])
    assert relative_error(ranks[0], expected) < 1e-5
    assert relative_error(ranks[0] - start, expected - start) < 1e-3


def head_of(name):
    return re.split("[/-]", name)[-2]


@named("invariance/|streaming/")
def test_two_ranks_learn_what_one_does(on_two_ranks, name, tmp_path):
    assert_same_training(on_two_ranks(name), SCENARIOS[name](tmp_path), head_of(name))


@named("accumulation/")
def test_accumulation_and_checkpointing_on_two_ranks_equal_one_big_batch(on_two_ranks, name, tmp_path):
    assert_same_training(on_two_ranks(name), scenarios.invariance(name.split("/")[1], tmp_path), head_of(name))


@named("unused_weights|grouped|evaluated_first|fsdp/disturbed")
def test_ranks_stay_synchronised(on_two_ranks, name, tmp_path):
    assert_same_training(on_two_ranks(name), SCENARIOS[name](tmp_path), "tagger")


@named("(fsdp/)?kept_lists")
def test_a_list_that_one_rank_found_serves_the_other(on_two_ranks, name, tmp_path):
    ranks, expected = on_two_ranks(name), SCENARIOS[name](tmp_path)
    assert ranks[0]["reuse"] == pytest.approx(expected["reuse"])
    assert any(0 < rate < 1 for rate in expected["reuse"])
    assert_same_training([rank["weights"] for rank in ranks], expected["weights"], "decoder")


@named("draws/")
def test_draws_differ_between_ranks_and_follow_the_seed(on_two_ranks, name):
    (first, again, reseeded), (other_rank, *_) = on_two_ranks(name)
    assert first["losses"] != other_rank["losses"]
    assert first["losses"] == again["losses"] != reseeded["losses"]
    assert first["weights"].equal(again["weights"])
    assert first["weights"].equal(other_rank["weights"])


@named("awkward/|fsdp/awkward/")
def test_empty_rows_and_short_outputs_hang_no_rank(on_two_ranks, name, tmp_path):
    first, second = on_two_ranks(name)
    assert first.equal(second)
    assert first.isfinite().all()
    assert not first.equal(weights(HEADS[head_of(name)][0]()))
    if name.rpartition("/")[2] in scenarios.DETERMINISTIC:
        assert relative_error(first, SCENARIOS[name](tmp_path)) < 1e-5


@named("no_violation")
def test_a_rank_with_no_violation_hangs_no_other(on_two_ranks, name, tmp_path):
    first, second = on_two_ranks(name)
    assert min(first["losses"]) > 0
    assert second["losses"] == [0, 0]
    assert relative_error(second["weights"], SCENARIOS[name](tmp_path)["weights"]) < 1e-5


def assert_same_evaluation(found, expected):
    assert found["predictions"] == expected["predictions"]
    assert found["scores"] == pytest.approx(expected["scores"], rel=1e-4)


@named("evaluation/")
def test_evaluation_equals_that_of_one_process(on_two_ranks, name, tmp_path):
    expected = SCENARIOS[name](tmp_path)
    assert [len(result["predictions"]) for result in expected.values()] == [9, 9, 1, 1]
    for rank in on_two_ranks(name):
        for data, result in rank.items():
            assert_same_evaluation(result, expected[data])


@named("resumed/|fsdp/resumed")
def test_resuming_on_two_ranks_is_bit_identical(on_two_ranks, name):
    for unbroken, *resumed in on_two_ranks(name):
        assert [run.equal(unbroken) for run in resumed] == [True] * 3


@named("refusals")
def test_every_rank_gets_the_error(on_two_ranks, name):
    words = {
        "finished": "holds a finished run",
        "nan": "loss is not finite at step 2",
        "shape": "one loss for each row",
        "uneven": "even_batches",
        "dispatch": "dispatch_batches",
        "static": "ddp_static_graph",
    }
    for errors in on_two_ranks(name):
        for kind, expected in words.items():
            assert expected in errors[kind]


@named("fsdp/(loaded|accelerate)/")
def test_fsdp2_trains_searches_evaluates_and_saves(on_two_ranks, name, tmp_path):
    first, second = on_two_ranks(name)
    assert first["sharded layers"] > 1
    assert 1 in first["checkpoints"]
    assert first["saved"].equal(first["weights"])
    assert_same_evaluation(first, second)
    if name.rpartition("/")[2] in scenarios.DETERMINISTIC:
        expected = SCENARIOS[name](tmp_path)
        assert_same_training([first["weights"], second["weights"]], expected["weights"], head_of(name))
        assert_same_evaluation(first, expected)


@named("fsdp/own_objective")
def test_trying_the_users_objective_leaves_sharded_ranks_in_step(on_two_ranks, name, tmp_path):
    assert_same_training(on_two_ranks(name), SCENARIOS[name](tmp_path), "tagger")


@named("fsdp/bf16/")
def test_fsdp2_in_bf16_follows_float32(on_two_ranks, name, tmp_path):
    start, (found, _) = weights(HEADS[head_of(name)][0]()), on_two_ranks(name)
    expected = scenarios.invariance(name.rpartition("/")[2], tmp_path, max_steps=2)
    assert 1e-4 < relative_error(found - start, expected - start) < 0.3


@named("fsdp/flag")
def test_fsdp_is_refused_where_it_would_not_shard(on_two_ranks, name):
    assert all("fsdp needs GPUs" in message for message in on_two_ranks(name))
