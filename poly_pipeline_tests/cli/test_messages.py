"""What the commands say around their figures."""

import click
import pytest

from poly_pipeline.base.errors import DOCTOR
from poly_pipeline.base.spans import HOUR
from poly_pipeline.cli.main import main
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, swap, world_of
from poly_pipeline_tests.harness import cli


@pytest.mark.parametrize("group", [main, main.commands["top"]], ids=["main", "top"])
def test_no_summary_in_the_help_is_cut_and_every_option_has_one(group):
    listed = cli(*([] if group is main else ["top"]), "--help").output
    for name, command in group.commands.items():
        assert command.help.splitlines()[0] in listed, name
        assert all(option.help for option in command.params if isinstance(option, click.Option)), name


def test_sync_ends_with_what_the_folder_has_and_an_answer_has_one_line_about_itself(serve):
    rig = serve(world_of([*swap(0), *swap(HOUR)]))
    said = rig.cli("sync", "--end", V1_ERA + 600).stdout
    assert "has 2 fills, 2 of them new, and 1 market." in said
    assert "top markets" in said
    assert "wallet_flows" not in said
    said = rig.cli("sync", "--verbose", "--end", V1_ERA + 2 * HOUR - 3400).stdout
    assert "has 4 fills, 2 of them new" in said
    assert "wallet_flows" in said
    assert (
        rig.cli("top", "wallets").stderr
        == "From 1 Jun 2025 10:00 to 11:03 UTC. P&L counts order-book trades, and no transfers.\n"
    )


def test_a_cure_is_one_that_works(serve):
    rig, stranger = serve(world_of(swap(0)), start=None), "0x" + "12" * 20
    assert DOCTOR not in rig.cli("sync", "--event", "no-such-event", expect=1).output
    assert "proxy wallet" in rig.cli("sync", "--wallet", stranger, "--scan").stdout
    said = rig.cli("wallet", stranger, expect=1).output
    assert "proxy wallet" in said
    assert "sync" not in said
    rig.sandbox.intercept = lambda request, answer: Response(503)
    assert DOCTOR in rig.cli("sync", expect=1).output
