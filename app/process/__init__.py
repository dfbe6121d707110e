"""What every geoshot process needs: logs, the terminal, repeated chores, child processes and the watchdog."""
