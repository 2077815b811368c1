from foretree.cli import main

main()
