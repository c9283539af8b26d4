from hanse.cli.app import main

main()
