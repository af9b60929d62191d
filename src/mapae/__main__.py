from mapae.cli import main

main()
