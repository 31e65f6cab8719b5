load_from:
  - python_module:
      module_name: jobs.definitions
      attribute: defs
      location_name: bench
