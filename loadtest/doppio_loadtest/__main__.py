from doppio_loadtest.cli import main

if __name__ == "__main__":  # client processes import this too
    main()
