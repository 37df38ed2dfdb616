load_from:
  - python_module:
      module_name: poly_pipeline.definitions
      location_name: poly_pipeline
