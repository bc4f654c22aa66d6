from newsim.cli import main

raise SystemExit(main())
