from gradsmith.cli.main import main

main()
