"""What every geoshot process needs: logs, the terminal, repeated chores and child processes."""
