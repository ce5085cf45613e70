from regressa.cli import main

raise SystemExit(main())
