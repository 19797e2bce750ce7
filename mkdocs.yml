# `make site` builds the manual into build/site. The hook chooses the pages and their order.
site_name: Headrace
site_dir: build/site
use_directory_urls: false
theme:
  name: mkdocs
  highlightjs: false  # It would be loaded from another host.
hooks: [scripts/manual/site.py]
strict: true
validation:
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
  nav:
    omitted_files: ignore
