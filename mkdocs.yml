site_name: daskmix
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            members: false
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - migrating.md
  - Fitting: [estimators.md, data.md, preparation.md, models.md, fitting.md, streaming.md, bayesian.md]
  - Selection and inference: [selection.md, standard-errors.md, judging.md, plots.md]
  - In use: [command-line.md, drift.md, serving.md, examples.md]
  - At scale: [clusters.md, scaling.md, gpu.md, benchmarks.md]
  - Reference: [api.md, extending.md, architecture.md]
