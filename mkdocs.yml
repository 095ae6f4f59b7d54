site_name: torchrbd
site_description: Batched, differentiable rigid-body dynamics for PyTorch
site_dir: build/site
use_directory_urls: false # so that the pages open from the disk
exclude_docs: |
  /site/*.py
  __pycache__/
not_in_nav: /benchmark*/
watch: [src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the default fonts come from the network
  icon:
    logo: material/robot-industrial
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light }
extra_css: [site/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

hooks: [docs/site/commands.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/properties.py]
            docstring_options:
              returns_multiple_items: false
              # One entry may describe several arguments, as in "q, v, tau: ...".
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - Conventions: conventions.md
      - Migrating: migrating.md
  - Load and see a robot:
      - Robot files: formats.md
      - A robot's shapes: shapes.md
      - Viewer: viewer.md
  - Compute:
      - Kinematics: kinematics.md
      - Dynamics: dynamics.md
      - Rigid contacts: contacts.md
      - Loops, tendons and actuators: mechanisms.md
      - Gradients: gradients.md
  - Reach and plan:
      - Inverse kinematics: inverse-kinematics.md
      - Collision: collision.md
      - Rollouts and optimal control: rollouts.md
  - Simulate and train:
      - Simulation: simulation.md
      - The fast step: sim-step.md
      - Parameters: randomisation.md
      - Walking on rough ground: locomotion.md
      - Training: training.md
      - Isaac Lab: isaaclab.md
  - Fit a real robot:
      - Identification: identification.md
      - Logs: logs.md
      - Calibration: calibration.md
  - Speed up and deploy:
      - Your own kernels: fuse.md
      - Export as C: export.md
      - GPUs: gpu.md
  - Background:
      - Performance: performance.md
      - Architecture: architecture.md
      - Limits: limits.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - torchrbd: reference/torchrbd.md
      - collision: reference/collision.md
      - viewer: reference/viewer.md
      - sim: reference/sim.md
      - sysid: reference/sysid.md
      - robots: reference/robots.md
      - integrations.isaaclab: reference/isaaclab.md
      - compat: reference/compat.md
      - compat.pinocchio: reference/pinocchio.md
      - compat.bard: reference/bard.md
      - Command line: reference/commands.md
