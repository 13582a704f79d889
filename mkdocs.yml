# With linmod and its extra `docs` installed, `mkdocs build --strict` writes the manual to site/.
site_name: linmod
site_description: Fast, exact linear models with scikit-learn's interface
use_directory_urls: false  # so that the pages also open from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2

extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Starting:
      - installing.md
      - choosing.md
      - usage.md
      - differences.md
  - Models:
      - least-squares.md
      - elastic-net.md
      - lars.md
      - glm.md
      - sgd.md
      - robust.md
  - Tasks:
      - paths.md
      - inference.md
      - large-data.md
      - serving.md
  - API reference:
      - api/least-squares.md
      - api/elastic-net.md
      - api/lars.md
      - api/glm.md
      - api/sgd.md
      - api/robust.md
      - api/tools.md
  - Internals:
      - performance.md
      - model-file.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            show_root_heading: true
            show_root_full_path: false
            show_if_no_docstring: true
            show_bases: false
            show_source: false
            separate_signature: false
            merge_init_into_class: true
            members_order: source
