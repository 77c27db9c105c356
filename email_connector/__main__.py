from email_connector.cli import main

main()
