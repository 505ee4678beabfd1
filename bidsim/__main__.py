from bidsim.cli import main

main()
