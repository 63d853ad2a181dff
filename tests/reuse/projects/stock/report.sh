. ./header.sh
echo "$1 and $2 in zone $SAMPLE_ZONE"
