from vqalab.cli.main import main

main()
