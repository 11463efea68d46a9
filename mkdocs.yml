# scripts/make-site gathers the pages into this folder.
site_name: Ricci
docs_dir: build/site-source
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Ricci: README.md
  - Start here:
      - docs/start.md
      - docs/gallery.md
      - docs/migration.md
  - The notation:
      - docs/notation.md
      - docs/contractions.md
      - docs/ragged.md
      - docs/recurrences.md
      - docs/scans.md
      - docs/order.md
      - docs/gradients.md
  - Functions and folds:
      - docs/functions.md
      - docs/math.md
      - docs/folds.md
      - docs/pipelines.md
  - Using it:
      - docs/python.md
      - docs/pytorch.md
      - docs/jax.md
      - docs/einsum.md
      - docs/arrays.md
      - docs/files.md
      - docs/cli.md
      - docs/running.md
      - docs/profiling.md
      - docs/cpu.md
      - docs/gpu.md
      - docs/mpi.md
      - docs/performance.md
      - docs/limits.md
  - Reference:
      - Python: reference/python/ricci.html
      - C++: reference/cpp/namespacericci.html
      - CHANGELOG.md
      - docs/licences.md
  - Working on it:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/walkthrough.md
      - docs/adding-a-gpu-schedule.md
      - docs/glossary.md
