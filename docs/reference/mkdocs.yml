# The Python reference. mkdocstrings reads the sources and the stub, and imports nothing.
site_name: Fovea for Python
docs_dir: python
site_dir: ../../build/docs/python
use_directory_urls: false
strict: true
theme: { name: readthedocs, highlightjs: false }
markdown_extensions: [pymdownx.superfences]
plugins:
  - autorefs: { link_titles: false } # or they name the private modules
  - mkdocstrings:
      handlers:
        python:
          paths: [../../integrations/python, ../../integrations/executorch]
          options:
            allow_inspection: false
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_object_full_path: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
