site_name: langmem-nodes
site_description: Long-term memory for LangGraph apps
strict: true
use_directory_urls: false
hooks: [scripts/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, langmem_nodes, checkpointers]
not_in_nav: /repo/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal, accent: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal, accent: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  # The same anchors as on GitHub, so that one link works in both places.
  - toc: { permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., checkpointers]
          options:
            extensions: [scripts/site_docstrings.py]
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - concepts.md
  - How to:
      - support-bot.md
      - personal-assistant.md
      - several-agents.md
      - why-recalled.md
      - evaluation.md
      - deleting-data.md
      - migrating.md
      - production.md
      - server.md
  - In a graph:
      - nodes.md
      - whose-memory.md
      - prompt.md
      - memory-agent.md
      - lessons.md
  - What is saved:
      - saving.md
      - extraction-rules.md
      - comparing.md
      - models.md
      - documents.md
  - What is recalled:
      - recall.md
      - profile.md
      - projects.md
  - Privacy:
      - control.md
      - forgetting.md
      - secrets.md
  - Running it:
      - lifecycle.md
      - outages.md
      - store.md
      - checkpointer.md
      - storage-format.md
  - Tools:
      - inspector.md
      - cli.md
      - http-api.md
      - mcp.md
  - Reference:
      - api.md
      - settings.md
      - limits.md
      - Changelog: changelog.md
      - Benchmarks:
          - benchmarks/README.md
          - benchmarks/recall.md
          - benchmarks/extraction.md
          - benchmarks/comparing.md
          - benchmarks/saving.md
          - benchmarks/lessons.md
          - benchmarks/turn.md
          - benchmarks/load.md
          - benchmarks/store.md
          - benchmarks/checkpointer.md
          - benchmarks/scale.md
          - benchmarks/bad-input.md
  - Development:
      - contributing.md
      - architecture.md
