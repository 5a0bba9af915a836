apiVersion: v2
name: sluice
description: Plans and applies infrastructure from merge requests
type: application
version: 0.1.0
appVersion: 0.1.0
