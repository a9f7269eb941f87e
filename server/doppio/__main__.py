from doppio.cli.main import main

main()
