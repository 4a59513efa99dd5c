site_name: daskmix
strict: true
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            filters: ["!^_", "!_request$", "!routing$"]
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - tutorial.md
  - How to fit:
      - how-to/migrate.md
      - how-to/read-data.md
      - how-to/grids-and-images.md
      - how-to/choose-a-family.md
      - how-to/find-clusters.md
      - how-to/choose-components.md
      - how-to/use-covariates.md
      - how-to/use-prior-knowledge.md
      - how-to/bayesian.md
      - how-to/add-a-family.md
  - How to check and use:
      - how-to/check-a-fit.md
      - how-to/write-a-report.md
      - how-to/standard-errors.md
      - how-to/predict.md
      - how-to/find-anomalies.md
      - how-to/run-a-weekly-job.md
      - how-to/update-a-model.md
      - how-to/detect-drift.md
      - how-to/serve.md
  - How to scale:
      - how-to/slow-fits.md
      - how-to/run-on-a-cluster.md
      - how-to/resume-a-fit.md
      - how-to/use-a-gpu.md
  - Reference:
      - reference/estimators.md
      - reference/families.md
      - reference/analysis.md
      - reference/plots.md
      - reference/data.md
      - reference/extending.md
      - reference/command-line.md
      - reference/inputs.md
      - reference/files.md
      - reference/clusters.md
      - reference/limits.md
  - Methods:
      - methods/models.md
      - methods/fitting.md
      - methods/clusters.md
      - methods/inference.md
  - About:
      - benchmarks.md
      - architecture.md
