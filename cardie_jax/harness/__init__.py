"""What every command needs: settings, presets, a workdir and a resumable cache."""
