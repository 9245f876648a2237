"""What single units have learned: their filters, what excites them, and which are dead."""

from torch import Tensor

from pretrain.families.exhibits import ACROSS
from pretrain.reports import previews
from pretrain.reports.codes import STRONGEST_ROWS, preferred_inputs, receptive_field
from pretrain.reports.content import Report
from pretrain.reports.subject import Subject
from pretrain.studies.run_warnings import dead_counts, dead_unit_warnings, has_units

FILTER_LINES, RESPONSE_LINES = 4, 2


def dead(report: Report, subject: Subject) -> None:
    if not has_units(subject.stack):
        return
    moments = {subject.moment: subject.codes}
    if subject.finetuned:
        moments["after fine-tuning"] = subject.final_codes
    for moment, codes in moments.items():
        if counts := dead_counts(codes):
            report.sections[-1].facts[f"Dead units {moment}"] = ", ".join(counts)
    report.warnings += dead_unit_warnings(moments)


def filters(report: Report, subject: Subject) -> None:
    weights = subject.stack.blocks[0].filters()
    if weights is None or subject.inputs.kind not in ("image", "signal"):
        return
    across, code = previews.across(subject.inputs), subject.codes[0]
    if code.shape[1] == len(weights):
        chosen, which = weights[_liveliest(code, FILTER_LINES * across)], "the most active"
    else:
        chosen, which = weights[: FILTER_LINES * across], "the first"
    peaks = chosen.flatten(1).abs().amax(1).clamp(min=1e-30)
    scaled = (chosen.movedim(0, -1) / peaks).movedim(-1, 0).float()
    share = f"{which} {len(chosen)} of" if len(chosen) < len(weights) else "all"
    caption = f"The weights of {share} {len(weights):,} units, {subject.moment}. "
    if subject.inputs.kind == "signal":
        caption += "Each is scaled on its own."
        canvas = previews.traces([("", line) for line in scaled.split(across)])
    else:
        caption += "Each is scaled on its own, with zero as mid-grey."
        canvas = previews.tiles([("", (line + 1) / 2) for line in scaled.split(across)])
    report.add("filters", "First-layer filters", caption, canvas)


def responses(report: Report, subject: Subject) -> None:
    if subject.inputs.kind != "image" or not has_units(subject.stack):
        return
    count = ACROSS * RESPONSE_LINES if len(subject.codes) < 4 else ACROSS
    rows = []
    for depth, code in enumerate(subject.codes, 1):
        below = subject.stack.part(0, depth)
        images = preferred_inputs(below, subject.x, code[:, _liveliest(code, count)])
        first, *others = images.split(ACROSS)
        rows += [(f"Block {depth}", first), *(("", line) for line in others)]
    caption = (
        f"For each block's most active units, {subject.moment}: the mean of the {STRONGEST_ROWS} "
        f"that excite it most among {subject.described}"
    )
    if receptive_field(subject.stack.part(0, 1)):
        caption += ", cut to the patch that the unit sees"
    canvas = previews.preview(rows, subject.inputs)
    report.add("responses", "What units respond to", f"{caption}.", canvas)


def _liveliest(code: Tensor, count: int) -> Tensor:
    spread = code.var(0, correction=0).reshape(code.shape[1], -1).mean(1)
    return spread.topk(min(count, len(spread))).indices
