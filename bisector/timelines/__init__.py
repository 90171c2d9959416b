"""What a search runs over: releases, nightlies and commits, and how their ends are found."""
