# Include this file from .gitlab-ci.yml, keep nightly.yaml at the top of the repository, and add a pipeline schedule.
# It needs a shell runner with the tag `gridsoak`, which reaches the lab and has gridsoak on its PATH.
nightly:
  tags: [gridsoak]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  resource_group: gridsoak-nightly # a night waits for the one before it
  interruptible: false
  timeout: 7h # the budget, and an hour for the last attempts and resets
  script:
    # The runs lie outside the checkout, which each job cleans: `trend` needs the earlier nights.
    - runs="$HOME/gridsoak-runs"
    - run="$runs/nightly-$CI_JOB_ID"
    - mkdir -p reports
    - tonight=0 past=0
    - gridsoak run nightly.yaml --out "$run" --budget 6h || tonight=$?
    - gridsoak report "$run" --format html > reports/report.html
    - gridsoak report "$run" --format junit > reports/junit.xml
    - gridsoak report "$run" --format prometheus > reports/gridsoak.prom
    - gridsoak trend "$runs"/nightly-* --format html > reports/trend.html || past=$?
    - exit $((tonight ? tonight:past))
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/junit.xml
