# `mkdocs serve` shows the manual, and `mkdocs build --strict` checks it.
site_name: mpisweep
site_description: An MPI-native experiment runner for distributed training
site_dir: build/manual
use_directory_urls: false # so that the built pages also open straight from the disk

theme:
  name: mkdocs
  highlightjs: false # it would be loaded from another host
  navigation_depth: 3

# Under --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  not_found: warn
  anchors: warn

nav:
  - Home: index.md
  - Concepts: concepts.md
  - Tutorial: tutorial.md
  - How-to:
      - how-to/trainers.md
      - how-to/metrics.md
      - how-to/clusters.md
      - how-to/doctor.md
      - how-to/search.md
      - how-to/measuring.md
      - how-to/edits.md
      - how-to/results.md
      - how-to/compare.md
      - how-to/promote.md
      - how-to/trackers.md
      - how-to/migration.md
  - Reference:
      - Writing a sweep:
          - reference/sweep-file.md
          - reference/metrics.md
          - reference/log-formats.md
          - reference/search.md
          - reference/early-stop.md
          - reference/edits.md
      - Running it:
          - reference/commands.md
          - reference/launchers.md
          - reference/devices.md
          - reference/warm-starts.md
          - reference/failures.md
          - reference/jobs.md
          - reference/sites.md
          - reference/launch-checks.md
      - Reading results:
          - reference/results.md
          - reference/report.md
          - reference/python.md
      - Moving from other scripts:
          - reference/replaced-scripts.md
          - reference/dynapipe.md
      - reference/performance.md
      - reference/tested.md
      - reference/comparison.md
  - Internals:
      - internals/architecture.md
      - internals/search.md
      - internals/measuring.md
