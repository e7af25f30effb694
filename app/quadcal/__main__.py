from quadcal.cli.main import main

main()
