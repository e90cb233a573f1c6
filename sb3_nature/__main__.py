from sb3_nature.cli import main

if __name__ == "__main__":
    main()
