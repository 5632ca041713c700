from rensou.cli import main

main()
