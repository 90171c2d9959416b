# Check the shipped library of repros on each nightly. Paths start at this file.
repros: [../repros/library/*.yaml]
schedule: "0 13 * * *"  # UTC, for `bisect serve`; the day's wheels are usually up by then
keep_wheels: last-good
site: ../site
budget: 2h

# Check each repro on each of these. Without a matrix, the machine decides.
# matrix: {variant: [cpu, cu130], python: ["3.12"]}

# Open an issue for each new regression. The token comes from GITHUB_TOKEN.
# github: {repo: owner/name, labels: [regression]}
