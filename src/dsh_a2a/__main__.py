from dsh_a2a.cli import main

main()
