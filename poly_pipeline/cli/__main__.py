from poly_pipeline.cli.main import main

main(prog_name="poly-pipeline")
