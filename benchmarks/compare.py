#!/usr/bin/env python3
"""Time Ricci beside its peers: on single operations, and on whole jobs beside the libraries that specialise in them.

    [SKIP=jax,keops] [ONLY=ricci] python3 compare.py cpu|cuda [workload or family ...]

With no name, every family but the neighbours and the pipelines runs. harness.py states the method. KeOps and Numba join
in where they are installed. A job in half precision uses bfloat16 on a GPU and float32 on the CPU.
"""

import sys

from harness import compare_chosen
from jobs.attention import ATTENTION
from jobs.batches import BATCHES
from jobs.contractions import CONTRACTIONS
from jobs.narrow import NARROW
from jobs.order import ORDER
from jobs.pipelines import PIPELINES
from jobs.ragged import RAGGED
from jobs.recurrences import RECURRENCES
from jobs.scans import SCANS
from neighbours import NEIGHBOURS
from peers import WORKLOADS

FAMILIES = {
    "operations": WORKLOADS,
    "neighbours": NEIGHBOURS,
    "contractions": CONTRACTIONS,
    "attentions": ATTENTION,
    "order": ORDER,
    "narrow": NARROW,
    "ragged": RAGGED,
    "batches": BATCHES,
    "recurrences": RECURRENCES,
    "scans": SCANS,
    "pipelines": PIPELINES,
}


def main() -> None:
    words = sys.argv[2:] or [family for family in FAMILIES if family not in ("neighbours", "pipelines")]
    workloads = [work for family in FAMILIES.values() for work in family]
    if unknown := set(words) - set(FAMILIES) - {work.name for work in workloads}:
        sys.exit(f"no workload or family is named {', '.join(sorted(unknown))}; the families are {', '.join(FAMILIES)}")
    compare_chosen(workloads, words + [work.name for word in words for work in FAMILIES.get(word, [])])


if __name__ == "__main__":
    main()
