from geoshot.app.cli import main

main()
