from contraray.cli.app import main

main()
