echo "Report 7"
