site_name: distspace
site_description: Train a probability distribution over a model's parameters
strict: true
use_directory_urls: false  # so that the pages also open from a folder
watch: [src]

theme:
  name: material
  font: false  # the reader's own fonts: the site asks nothing of other hosts
  features: [content.code.copy, navigation.indexes, navigation.sections]

nav:
  - index.md
  - Guide:
      - getting-started.md
      - tables.md
      - columns.md
      - recipes.md
      - distributions.md
      - command-line.md
      - models.md
      - curves.md
      - pytorch.md
      - weights.md
      - scale.md
      - model-files.md
      - extending.md
      - method.md
  - API:
      - api.md
      - api/estimators.md
      - api/fitting.md
      - api/models.md
      - api/losses.md
      - api/weights.md
      - api/files.md
      - api/extending.md
  - Benchmarks:
      - benchmarks/tables.md
      - benchmarks/messy.md
      - benchmarks/distributions.md
      - benchmarks/paper.md
      - benchmarks/solver.md
      - benchmarks/inverse.md
      - benchmarks/pytorch.md
      - benchmarks/command-line.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
