"""The gate that `--fail-if-slower` sets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bench_core.errors import BadInput
from bench_core.incidents.findings import Finding


def parse_limit(text: str) -> float:
    """Read a limit such as `2%`. The sign is needed, since 0.02 could mean either."""
    if not (found := re.fullmatch(r"\s*(\d{1,4}(?:\.\d+)?|\.\d+)\s*%\s*", text, re.ASCII)):
        raise BadInput(f"The limit {text[:40]!r} is not a percentage. Write it with its sign, such as 2%.")
    return float(found[1])


@dataclass(frozen=True)
class Gate:
    """What a change must not do. With no limit, it only must not fail."""

    limit_pct: float | None = None
    allows_loss_change: bool = False

    def objection(self, finding: Finding) -> str | None:
        """Say why a finding does not pass, if it does not."""
        if finding.verdict == "failed":
            return "a run failed"
        if finding.is_cut_short:
            return "it was cut short"
        if self.limit_pct is None:
            return None
        reasons = []
        if finding.shift and finding.shift.exceeds(self.limit_pct):
            reasons.append(f"it is {finding.change_pct:.1f}% slower, and the limit is {self.limit_pct:g}%")
        if finding.loss_changed and not self.allows_loss_change:
            reasons.append("its loss has changed")
        return "; ".join(reasons) or None

    def is_in_doubt(self, finding: Finding) -> bool:
        """Say whether a finding passes only for want of evidence."""
        if self.limit_pct is None or self.objection(finding):
            return False
        return finding.has_new_slow_steps or not finding.interval_pct or finding.interval_pct[1] > self.limit_pct

    def headline(self, findings: Sequence[Finding]) -> str:
        """Sum the findings up in a line."""
        total = len(findings)
        if failing := sum(bool(self.objection(each)) for each in findings):
            return f"{failing} of {total} failed" + ("" if self.limit_pct is None else f" the {self.limit_pct:g}% gate")
        if self.limit_pct is None:
            verdicts = [each.verdict for each in findings]
            counts = [f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts))]
            if losses := sum(bool(each.loss_changed) for each in findings):
                counts.append(f"{losses} with another loss")
            return ", ".join(counts)
        line = f"{total} of {total} passed the {self.limit_pct:g}% gate"
        if doubtful := sum(map(self.is_in_doubt, findings)):
            line = f"No slowdown of over {self.limit_pct:g}% was shown, but {doubtful} of {total} cannot rule one out"
        if (unknown := sum(each.loss_changed is None for each in findings)) and not self.allows_loss_change:
            line += f". The loss of {unknown} could not be checked"
        return line
