from geoshot.app.cli.main import main

main()
